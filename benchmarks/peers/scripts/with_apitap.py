"""apitap's side, at its defaults."""

import sys

import apitap

apitap.transfer(*sys.argv[2:], table="public.events")
