"""MkDocs hooks that put the catalog packages' READMEs into the site, as `catalog/NAME.md`."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ADAPTERS = Path(__file__).parents[2] / "adapters"


def on_files(files, config):
    for readme in sorted(ADAPTERS.glob("*/README.md")):
        files.append(File.generated(config, f"catalog/{readme.parent.name}.md", abs_src_path=str(readme)))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\]\(\.\./adapters/(\w+)/README\.md", r"](catalog/\1.md", markdown)
    markdown = re.sub(r"\]\(\.\./(\w+)/README\.md", r"](\1.md", markdown)
    # Python-Markdown sees no table that starts right under a comment.
    return markdown.replace("](../../docs/", "](../").replace("-->\n|", "-->\n\n|")
