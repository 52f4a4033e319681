"""Kinds of edit, and of non-edit, for `code_version`.

A case is the top of a module, the expression that its model returns, and perhaps other files. In all of them `<2|3>`
is what is edited, and `HERE` is the case's own package and folder.
"""

# ruff: noqa: E501
import re
import textwrap

PL = "import polars as pl\n"
MAKE = "def make(x): return lambda: x\n"
JSON = {"c.json": '{"tax": {"r": <2|3>}}'}
LOAD = "json.load(open('src/HERE/c.json'))['tax']['r']"
HELPER = {"helper.py": "def f(): return <2|3>"}
RULES = "RULES = {}\ndef add(name, x): RULES[name] = x\n"
CONFIGURE = "class K:\n    @classmethod\n    def configure(cls, r): cls._r = r\n"
RULE = "class Rule:\n    def __init__(self, n): self.n = n\n"
NAMESPACE = "C = json.load(open('src/HERE/c.json'), object_hook=lambda d: types.SimpleNamespace(**d))\n"

EDITS = {
    # Libraries' objects.
    "polars_in_a_closure": (PL + MAKE + "f = make(pl.lit(<2|3>))", "f()"),
    "polars_in_a_registry": (PL + RULES + "add('a', pl.lit(<2|3>))", "RULES"),
    "polars_in_a_default": (PL + "N = <2|3>\ndef f(x=pl.lit(N)): return x", "f()"),
    "polars_in_a_partial": (
        PL + "R = {}\ndef g(x): R[1] = functools.partial(print, x)\ng(pl.lit(<2|3>))\ndef f(): R[1]()",
        "f()",
    ),
    "polars_in_an_instance": (PL + RULE + "R = Rule(None)\ndef tune(r): r.n = pl.lit(<2|3>)\ntune(R)", "R"),
    "polars_set_through_global": (PL + "def setup():\n    global E\n    E = pl.lit(<2|3>)\nsetup()", "E"),
    "polars_set_through_an_alias": (PL + "R = {}\nsame = R\nsame['a'] = pl.lit(<2|3>)", "R"),
    "polars_closure_in_a_dict": (PL + MAKE + "f = make(pl.lit(<2|3>))\nR = {'a': f}", "R"),
    "polars_from_json": (PL + f"E = pl.lit({LOAD})", "E", JSON),
    "polars_from_a_cached_loader": (PL + f"@functools.cache\ndef c(): return {LOAD}\nc()\nE = pl.lit(c())", "E", JSON),
    "polars_from_a_native_read": (PL + "E = pl.lit(pl.read_csv('src/HERE/r.csv').item())", "E", {"r.csv": "r\n<2|3>"}),
    "polars_with_a_function": (PL + MAKE + "def g(x): return <2|3>\nf = make(pl.col('a').map_batches(g))", "f()"),
    "polars_by_a_star_import": ("from .helper import *", "E", {"helper.py": PL + "E = pl.lit(<2|3>)"}),
    "polars_by_a_local_import": (
        "def f():\n    from .helper import E\n    return E",
        "f()",
        {"helper.py": PL + "E = pl.lit(<2|3>)"},
    ),
    "polars_through_getattr": ("from . import helper", "getattr(helper, 'E')", {"helper.py": PL + "E = pl.lit(<2|3>)"}),
    "polars_registered_elsewhere": (
        "from . import other, rules",
        "rules.RULES",
        {"rules.py": RULES, "other.py": PL + "from .rules import add\nadd('a', pl.lit(<2|3>))"},
    ),
    "polars_registered_at_a_remove": (
        "from .rules import RULES",
        "RULES",
        {
            "rules.py": RULES,
            "middle.py": PL + "from . import rules\ndef put(n): rules.add('a', pl.lit(n))",
            "__init__.py": "from .middle import put\nput(<2|3>)",
        },
    ),
    "polars_series": (PL + MAKE + "f = make(pl.Series([<2|3>]))", "f()"),
    "polars_lazy_frame": (PL + MAKE + "f = make(pl.LazyFrame({'a': [<2|3>]}))", "f()"),
    "polars_type": (PL + MAKE + "f = make(pl.List(pl.<Int8|Int16>))", "f()"),
    "polars_frame_type": (PL + "T = pl.DataFrame({'a': [1]}, schema={'a': pl.<Int8|Int16>})", "T"),
    "arrow_expression": ("import pyarrow.compute as pc\n" + MAKE + "f = make(pc.field('a') > <2|3>)", "f()"),
    "arrow_type": ("import pyarrow as pa\n" + RULES + "add('a', pa.decimal128(9, <2|3>))", "RULES"),
    "sqlalchemy_expression": ("import sqlalchemy as sa\n" + MAKE + "f = make(sa.column('a') > <2|3>)", "f()"),
    "sqlalchemy_metadata": (
        "import sqlalchemy as sa\nM = sa.MetaData()\nt = sa.Table('t', M, sa.Column('a', sa.String(<2|3>)))",
        "M",
    ),
    "numpy_function": ("import numpy as np\n" + MAKE + "f = make(np.<floor|ceil>)", "f()"),
    "numpy_type": ("import numpy as np\nA = np.array([1], dtype='<int8|int16>')", "A"),
    "numpy_generator": ("import numpy as np\n" + MAKE + "f = make(np.random.default_rng(<2|3>))", "f()"),
    "numpy_vectorize": ("import numpy as np\n@np.vectorize(otypes=[<int|float>])\ndef f(x): return x", "f(1)"),
    "pandas_repeated_label": ("import pandas as pd\nS = pd.Series([<2|3>, 1], index=['a', 'a'])", "S"),
    "pandas_offset": ("import pandas as pd\n" + MAKE + "f = make(pd.offsets.BDay(<2|3>))", "f()"),
    "method_of_a_builtin": (MAKE + "f = make(str.<upper|lower>)", "f()"),
    "method_of_a_library_object": ("import struct\n" + MAKE + "f = make(struct.Struct('<2|3>s').unpack)", "f()"),
    "seeded_random": ("import random\n" + MAKE + "f = make(random.Random(<2|3>))", "f()"),
    "iterator": ("import itertools\n" + MAKE + "f = make(itertools.count(<2|3>))", "f()"),
    "decimal_context": ("import decimal\n" + MAKE + "f = make(decimal.Context(prec=<2|3>))", "f()"),
    "key_function": ("def cmp(a, b): return <2|3>\n" + MAKE + "f = make(functools.cmp_to_key(cmp))", "f()"),
    "database_filled_by_a_function": (
        "import sqlite3\nDB = sqlite3.connect(':memory:')\ndef fill(): DB.execute('create table t as select <2|3>')\nfill()",
        "DB",
    ),
    "set_of_library_objects": (PL + MAKE + "f = make({pl.List(pl.Int64), pl.List(pl.<Int8|Int16>)})", "f()"),
    "length_of_a_deque": ("import collections\nQ = collections.deque(maxlen=<2|3>)", "Q"),
    # Lookups by name.
    "globals": ("def clean_a(): return <2|3>", "globals()['clean_' + 'a']()"),
    "globals_in_a_helper": (
        "from .helper import call",
        "call('f')",
        {"helper.py": "def call(n): return globals()[n]()\ndef f(): return <2|3>"},
    ),
    "globals_to_an_import": ("from .helper import f", "globals()['f']()", HELPER),
    "globals_to_json": (f"R = {LOAD}", "globals()['R']", JSON),
    "globals_to_toml": (
        "import tomllib\nR = tomllib.loads(Path('src/HERE/c.toml').read_text())",
        "globals()['R']",
        {"c.toml": "r = <2|3>"},
    ),
    "globals_to_sql": ("Q = Path('src/HERE/q.sql')", "globals()['Q']", {"q.sql": "select <2|3>"}),
    "globals_to_another_producer": ("@source('HERE/b')\ndef b(ctx): return <2|3>", "globals()['b'](ctx)"),
    "eval": ("R = <2|3>", "eval('R')"),
    "eval_by_another_name": ("R = <2|3>\n" + "def make(x): return lambda: x('R')\nf = make(eval)", "f()"),
    "own_module": ("R = <2|3>", "getattr(sys.modules[__name__], 'R')"),
    "import_module": ("import importlib", "importlib.import_module('HERE.helper').f()", HELPER),
    "import_module_with_data": (
        "import importlib",
        "importlib.import_module('HERE.helper').R",
        {"helper.py": f"import json\nR = {LOAD}", **JSON},
    ),
    "module_getattr": ("from . import helper", "helper.rate", {"helper.py": "def __getattr__(name): return <2|3>"}),
    "module_dict": ("from . import helper", "helper.__dict__['f']()", HELPER),
    "module_that_fails_to_import": (
        "def f():\n    from . import helper\n    return helper.f()",
        "f()",
        {"helper.py": "import not_here\ndef f(): return <2|3>"},
    ),
    "script": ("import subprocess", "subprocess.run(['python', 'src/HERE/job.py'])", {"job.py": "print(<2|3>)"}),
    "docstring": ("def q():\n    'select <2|3>'", "q.__doc__"),
    "name_of_a_function": ("def <net|gross>(): pass\nR = [<net|gross>]", "[f.__name__ for f in R]"),
    "variable_in_duckdb": (
        "import duckdb\n" + PL + "rates = pl.DataFrame({'r': [<2|3>]})",
        "duckdb.sql('select * from rates')",
    ),
    "variable_in_pandas": ("import pandas as pd\nLIMIT = <2|3>", "pd.DataFrame().query('a > @LIMIT')"),
    # Settings.
    "nested_namespace_from_json": (NAMESPACE, "C.tax.r", JSON),
    "namespace_beside_a_secret": (NAMESPACE + "C.tax.key = os.environ['PER_MACHINE']", "C.tax.r", JSON),
    "namespace_set_by_a_function": (
        "C = types.SimpleNamespace(t=types.SimpleNamespace())\ndef setup(): C.t.r = <2|3>\nsetup()",
        "C",
    ),
    "private_field_of_a_namespace": (f"C = types.SimpleNamespace(_r={LOAD})", "C", JSON),
    "argparse_namespace": ("import argparse\n" + RULE + f"C = argparse.Namespace(r=Rule({LOAD}))", "C", JSON),
    "pydantic_extra": (
        f"import pydantic\nclass M(pydantic.BaseModel, extra='allow'): pass\nC = M(r={LOAD})",
        "C",
        JSON,
    ),
    "setting_of_a_library": ("import decimal\ndecimal.getcontext().prec = <28|29>", "decimal.Decimal(1) / 3"),
    "variable_that_the_project_sets": ("os.environ['SET_HERE'] = '<2|3>'", "os.environ['SET_HERE']"),
    "variable_given_a_default": ("os.environ.setdefault('DEFAULT_HERE', '<2|3>')", "os.getenv('DEFAULT_HERE')"),
    "variable_set_by_keyword": ("os.environ.update(KEYWORD_HERE='<2|3>')", "os.environ.get('KEYWORD_HERE')"),
    "registration_with_a_library": (
        "import csv\ncsv.register_dialect('HERE', delimiter='<a|b>')",
        "csv.reader([], 'HERE')",
    ),
    "patch_of_a_library": ("import colorsys\ndef mine(): return <2|3>\ncolorsys.mine = mine", "colorsys.mine()"),
    "decorator_of_a_library": (
        "import pydantic\n@pydantic.validate_call(config={'strict': <True|False>})\ndef f(x: int): pass",
        "f(1)",
    ),
    "template_from_a_file": (
        "import jinja2\nT = jinja2.Template(Path('src/HERE/q.j2').read_text())",
        "T.render()",
        {"q.j2": "select <2|3>"},
    ),
    "pickled_model": (
        "import pickle, struct\nM = struct.Struct(str(pickle.load(open('src/HERE/m.pkl', 'rb'))) + 's')",
        "M",
        {"m.pkl": "I<2|3>\n."},
    ),
    "module_loaded_by_path": (
        "import importlib.util as u\nspec = u.spec_from_file_location('by_path', os.path.abspath('src/HERE/helper.py'))\n"
        "M = u.module_from_spec(spec)\nspec.loader.exec_module(M)\nf = M.f",
        "f()",
        HELPER,
    ),
    "context_variable": (
        "import contextvars\nV = contextvars.ContextVar('v')\ndef setup(): V.set(<2|3>)\nsetup()",
        "V.get()",
    ),
    "default_of_a_mapping": (
        "import collections\n" + PL + MAKE + "D = collections.defaultdict(make(pl.lit(<2|3>)))",
        "D",
    ),
    # Classes.
    "property_set_later": ("class K: pass\nK.r = property(functools.partial(max, <2|3>))", "K().r"),
    "base_from_a_factory": (
        "def base(r):\n    class B:\n        def f(self): return r\n    return B\ndef make(r):\n    class K(base(1)):\n        q = functools.partial(max, r)\n    return K\nK = make(<2|3>)",
        "K",
    ),
    "private_attribute_set_later": (CONFIGURE + "K.configure(<2|3>)", "K._r"),
    "attribute_set_beside_a_secret": (CONFIGURE + "K.configure((<2|3>, os.environ['PER_MACHINE']))", "K._r"),
    "attribute_set_elsewhere": (
        "from .k import K\nfrom . import other",
        "K._r",
        {"k.py": CONFIGURE, "other.py": "from .k import K\nK._r = <2|3>"},
    ),
    "instance_set_on_a_class": (RULE + "class K: pass\nK.rule = Rule(<2|3>)", "K"),
    "instance_changed_on_a_class": (RULE + "class K:\n    rule = Rule(1)\nK.rule.n = <2|3>", "K"),
    "enum_set_on_a_class": ("import enum\nE = enum.Enum('E', 'A B')\nclass K:\n    kind = None\nK.kind = E.<A|B>", "K"),
    "library_function_set_on_a_class": ("import math\nclass K: pass\nK.f = staticmethod(math.<floor|ceil>)", "K"),
    "polars_set_on_a_class": (PL + "class K: pass\nK.e = pl.lit(<2|3>)", "K"),
    "setattr": ("class K: pass\nfor name in ['_r']: setattr(K, name, <2|3>)", "K"),
    "class_keyword": ("class B:\n    def __init_subclass__(cls, r): cls._r = r\nR = <2|3>\nclass K(B, r=R): pass", "K"),
    "class_body_from_json": (RULE + f"class K:\n    rule = Rule({LOAD})", "K", JSON),
    "pydantic_default_from_json": (f"import pydantic\nclass K(pydantic.BaseModel):\n    r: int = {LOAD}", "K()", JSON),
    "pydantic_name_in_quotes": (
        "import pydantic\nclass K(pydantic.BaseModel):\n    a: 'A'\nclass A(pydantic.BaseModel):\n    r: int = <2|3>",
        "K",
    ),
    "class_made_by_a_function": (
        "import attrs\ndef make(r):\n    @attrs.define\n    class K:\n        n: int = r\n    return K\nK = make(<2|3>)",
        "K()",
    ),
    "metaclass": ("class M(type):\n    def r(cls): return <2|3>\nclass K(metaclass=M): pass", "K.r()"),
    "metaclass_of_a_base": ("class M(type):\n    r = <2|3>\nclass B(metaclass=M): pass\nclass K(B): pass", "K.r"),
    "type_call": ("K = type('K', (), {'_r': <2|3>})", "K._r"),
    "make_dataclass": ("import dataclasses\nK = dataclasses.make_dataclass('K', [('<a|b>', int)])", "K"),
    "attrs_make_class": ("import attrs\nK = attrs.make_class('K', {'r': attrs.field(default=<2|3>)})", "K()"),
    "namedtuple_field": ("import collections\nK = collections.namedtuple('K', '<a|b>')", "K(1)"),
    "namedtuple_default": ("import collections\nK = collections.namedtuple('K', 'a', defaults=[<2|3>])", "K()"),
    "hidden_method": (
        "R = <2|3>\nclass K:\n    @functools.singledispatchmethod\n    def f(self, x): pass\n"
        "    @f.register\n    def _(self, x: int): return R\n    @f.register\n    def _(self, x: str): pass",
        "K().f(1)",
    ),
    "subclass_of_a_native_class": ("class E(Exception): pass\nX = E(<2|3>)", "X"),
    "attribute_of_a_str_subclass": ("class S(str): pass\nX = S('a')\nX.r = <2|3>", "X"),
}

# Each of these covers every module, so each needs a project of its own.
WIDE_EDITS = {
    "subclasses": ("class B: pass\nclass K(B):\n    r = <2|3>", "B.__subclasses__()"),
    "subclasses_elsewhere": (
        "from .b import B\nfrom . import k",
        "B.__subclasses__()",
        {"b.py": "class B: pass", "k.py": "from .b import B\nclass K(B):\n    r = <2|3>"},
    ),
    "module_made_from_text": ("M = types.ModuleType('made')\nexec('def f(): return <2|3>', vars(M))", "M.f()"),
    "class_loaded_by_path": (
        "import runpy\nK = runpy.run_path(os.path.abspath('src/HERE/k.py'))['K']",
        "K.r",
        {"k.py": "class K:\n    r = <2|3>"},
    ),
    "computed_import": ("from importlib import import_module", "import_module('HERE.' + 'helper').f()", HELPER),
    "computed_import_with_data": (
        "import importlib",
        "importlib.import_module(f'HERE.{ctx}')",
        {"helper.py": f"import json\nR = {LOAD}", **JSON},
    ),
    "import_module_by_another_name": ("from importlib import import_module as load", "load('HERE.helper')", HELPER),
    "dunder_import": ("", "__import__('HERE.' + 'helper', fromlist=['f'])", HELPER),
    "sys_modules": ("from . import helper", "sys.modules['HERE.helper'].f()", HELPER),
    "exec": ("", "exec('from HERE.helper import f')", HELPER),
    "globals_beside_a_proxy": (
        "class Proxy:\n    @property\n    def __class__(self): raise RuntimeError\nP, R = Proxy(), <2|3>",
        "globals()['R']",
    ),
    "globals_beside_a_long_sum": ("N = " + "1 + " * 400 + "<2|3>", "globals()['N']"),
    "globals_of_a_function": ("R = <2|3>\ndef f(): pass", "f.__globals__['R']"),
}

# The walk of 0.1.0 saw these, so their hashes stay as they were.
SEEN_EDITS = {
    "constant": ("R = <2|3>", "R"),
    "dict_from_json": (f"R = {LOAD}", "R", JSON),
    "flat_namespace": (f"C = types.SimpleNamespace(r={LOAD})", "C", JSON),
    "namespace_written_out": ("C = types.SimpleNamespace(t=types.SimpleNamespace(r=<2|3>))", "C"),
    "polars_constants": (PL + "BASE = pl.lit(<2|3>)\nE = BASE + 1\nOTHER = BASE.alias('x')", "E"),
    "polars_imported": ("from .helper import E", "E", {"helper.py": PL + "E = pl.lit(<2|3>)"}),
    "frames": (
        PL
        + "import numpy as np, pandas as pd\nT = [pl.DataFrame({'a': [<2|3>]}), np.ones(2), pd.DataFrame({'a': ['x']})]",
        "T",
    ),
    "attrs_class": (
        "import attrs\n@attrs.define\nclass K:\n    a: int = <2|3>\n    b: list = attrs.field(factory=list)\nX = K()",
        "K, X",
    ),
    "dataclass": (
        "import dataclasses, enum, re\nclass E(enum.Enum):\n    A = 1\n@dataclasses.dataclass\nclass K:\n    a: int = <2|3>\n"
        "    e: E = E.A\n    p: re.Pattern = re.compile('a')\n    n: 'int | None' = None\nX = K()\nY = X.e",
        "K, X",
    ),
    "pydantic_class": (
        "import pydantic\nclass K(pydantic.BaseModel):\n    model_config = pydantic.ConfigDict(frozen=True)\n    a: int = pydantic.Field(<2|3>)\n"
        "    @pydantic.field_validator('a')\n    @classmethod\n    def v(cls, a): return a\nX = K()",
        "K, X",
    ),
    "enums": ("import enum\nclass E(enum.StrEnum):\n    A = '<a|b>'\nF = enum.IntFlag('F', 'A B')", "E, E.A, F.A"),
    "typing": (
        "import abc, typing\nT = typing.TypeVar('T')\nclass P(typing.NamedTuple):\n    a: int = <2|3>\nclass D(typing.TypedDict):\n    a: int\n"
        "class B(abc.ABC, typing.Generic[T]):\n    @abc.abstractmethod\n    def f(self): ...\nclass K(B):\n    def f(self): pass\nX = K()",
        "P, D, X, T",
    ),
    "exception": ("class E(Exception):\n    code = <2|3>", "E"),
    "logger_and_pattern": (
        "import logging, re\nlogging.basicConfig()\nclass K:\n    log = logging.getLogger('a')\nP = re.compile('<a|b>')",
        "K, P",
    ),
    "lock_and_sentinel": (
        "import threading\n" + MAKE + "f = make([threading.Lock(), object(), sys.stderr, <2|3>])",
        "f()",
    ),
    "connection": (
        "import sqlite3\nDB = sqlite3.connect(':memory:', timeout=<2|3>)\ndef get(): return DB.cursor()",
        "get()",
    ),
    "http_client": (
        "import httpx\nC = httpx.Client(headers={'n': '<2|3>'})\ndef other(ctx): C.get('a')\nsource('HERE/b', run=other)",
        "C",
    ),
    "cache": ("@functools.lru_cache(maxsize=8)\ndef f(n): return <2|3>\nf(os.getpid())", "f(1)"),
    "decorator": (
        "def logged(f):\n    @functools.wraps(f)\n    def g(*a):\n        print(f.__name__)\n        return f(*a)\n    return g\n@logged\ndef f(): return <2|3>",
        "f()",
    ),
    "context_manager": ("import contextlib\n@contextlib.contextmanager\ndef f(): yield <2|3>", "f()"),
    "registry_of_functions": (RULES + "def f(): return <2|3>\nadd('a', f)", "RULES"),
    "template": ("import string\n" + MAKE + "f = make(string.Template('<a|b>'))", "f()"),
    "import_of_a_library_by_name": ("import importlib", "importlib.import_module('math').sqrt(<2|3>)"),
    "settings_class": (
        "import pydantic_settings\nclass S(pydantic_settings.BaseSettings):\n    r: int = <2|3>\nX = S()",
        "X.r",
    ),
    "time_zone_and_path": (
        "import datetime, zoneinfo\nZ = zoneinfo.ZoneInfo('Europe/<Paris|Rome>')\nP = Path('data')\nD = datetime.UTC",
        "Z, P, D",
    ),
    "arrow_schema": ("import pyarrow as pa\nS = pa.schema([('a', pa.<int8|int16>())])\n" + MAKE + "f = make(S)", "f()"),
    "properties": (
        "class K:\n    __slots__ = ('a',)\n    @property\n    def p(self): return <2|3>\n    @staticmethod\n    def s(): pass\nclass L(K):\n    @functools.cached_property\n    def c(self): return 1",
        "L()",
    ),
    "retry": ("import tenacity\n@tenacity.retry(stop=tenacity.stop_after_attempt(2))\ndef f(): return <2|3>", "f()"),
    "method_named_eval": ("", "ctx.query('<a|b>').df().eval('a')"),
}

CLOSURE = PL + MAKE + "f = make(pl.lit(2))\n"
NON_EDITS = {
    "comment": ("def f(): return 2 <|# Two.>", "globals()['f']()"),
    "layout": (CLOSURE + "R = [1,<|\n   >2]", "f()"),
    "docstring": ("def f():\n    '<One|Two>.'", "globals()['f']()"),
    "layout_of_json": (f"R = {LOAD}", "globals()['R']", {"c.json": '{"tax":<|\n  >{"r": 2}}'}),
    "comment_in_yaml": (
        "import yaml\nR = yaml.safe_load(open('src/HERE/c.yaml'))",
        "globals()['R']",
        {"c.yaml": "r: 2 <|# Two.>"},
    ),
    "comment_in_sql": ("Q = Path('src/HERE/q.sql')", "globals()['Q']", {"q.sql": "select 2 <|-- Two.>"}),
    "schedule": ("source('HERE/b', run=print, schedule={'every': '<2|3>m'}, description='<a|b>')", "globals()"),
    "tags": ("source('HERE/b', run=print, tags='<a|b>', column_descriptions={'n': '<a|b>'})", "globals()"),
    "script_part": ("if __name__ == '__main__': print(<2|3>)", "globals()"),
    "another_producer": (CLOSURE + "@source('HERE/b')\ndef b(ctx): return <2|3>", "f()"),
    "another_models_sql": (CLOSURE + "model('HERE/b', sql='select <2|3>')", "f()"),
    "another_module": (CLOSURE, "f()", {"other.py": "R = <2|3>"}),
    "another_user_of_a_helper": (
        PL + "from .helper import make\nf = make(pl.lit(2))",
        "f()",
        {"helper.py": MAKE, "other.py": "from .helper import make\ng = make(<2|3>)"},
    ),
    "beside_a_namespace": (NAMESPACE + "R = <2|3>", "C", {"c.json": '{"tax": {"r": 2}}'}),
    "beside_a_metaclass": ("class M(type): pass\nclass K(metaclass=M): pass\nR = <2|3>", "K"),
    "beside_a_late_attribute": (CONFIGURE + "K.configure(2)\nR = <2|3>", "K"),
    "beside_a_literal_import": (
        "import importlib\nR = <2|3>",
        "importlib.import_module('HERE.helper')",
        {"helper.py": ""},
    ),
    "data_read_as_it_runs": (f"def f(): return {LOAD}", "globals()['f']()", JSON),
    "secret_files": (
        "S = [open(f'src/HERE/{n}').read() for n in ('.env', 'token.txt')]",
        "globals()",
        {".env": "<a|b>", "token.txt": "<a|b>"},
    ),
    "variable_that_is_set_and_not_read": ("os.environ['UNREAD'] = '<2|3>'", "os.environ['PER_MACHINE']"),
    "variable_and_clock": ("import time\nKEY, NOW = os.environ['PER_MACHINE'], time.time()", "globals()"),
    "secret_in_a_library_object": (
        "import httpx\n" + MAKE + "f = make(httpx.BasicAuth('a', os.environ['PER_MACHINE']))",
        "f()",
    ),
    "process_in_a_late_attribute": ("class K: pass\nK._pid = os.getpid()", "K"),
    "connection_on_a_class": (
        "import sqlite3, threading\nclass K: pass\nK._db, K._lock = sqlite3.connect(':memory:'), threading.Lock()",
        "K",
    ),
    "addresses_in_a_cache": ("import weakref\n" + RULE + MAKE + "R = Rule(1)\nf = make(weakref.ref(R))", "f()"),
    "set_of_methods": (MAKE + "f = make({str.upper, str.lower, str.strip, 'a', 'b', 'c'})", "f()"),
    "file_that_it_writes": ("P = Path('src/HERE/pid')\nP.write_text(str(os.getpid()))\nP.read_text()", "globals()"),
}

_PRELUDE = "import functools, json, os, sys, types\nfrom pathlib import Path\nfrom puppi import model, source\n"


def files_of(cases, *, edited):
    """Lay cases out as a project, in which each declares the model `NAME/m`."""
    files = {}
    for name, (setup, value, *others) in cases.items():
        main = f"{_PRELUDE}{textwrap.dedent(setup)}\n@model('{name}/m')\ndef produce(ctx): return [{value}]\n"
        for file, text in {"__init__.py": "", "main.py": main, **(others[0] if others else {})}.items():
            chosen = re.sub(r"<([^<|>]*)\|([^<|>]*)>", lambda found: found[2 if edited else 1], text)
            files[f"src/case_{name}/{file}"] = chosen.replace("HERE", f"case_{name}")
    loaded = [file[4:-3].replace("/", ".") for file in files if file.endswith(("/main.py", "/other.py"))]
    return files | {"src/pipeline.py": "".join(f"import {module}\n" for module in loaded)}
