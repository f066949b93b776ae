"""Calls the functions of a uftrace script for the events on standard input, each a line of JSON."""

import fnmatch
import functools
import importlib.util
import io
import json
import os
import re
import signal
import sys
import traceback


def load(path):
    folder, file = os.path.split(os.path.abspath(path))
    sys.path[0] = folder
    spec = importlib.util.spec_from_file_location(file[: -len(".py")], path)
    script = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, script)
    spec.loader.exec_module(script)
    return script


def matches(pattern, name, syntax):
    if pattern == name or not re.search(r"[.?*+\-^$|()\[\]{}]", pattern):
        return pattern == name
    return fnmatch.fnmatchcase(name, pattern) if syntax == "glob" else re.search(pattern, name) is not None


def main(syntax, path):
    signal.signal(signal.SIGPIPE, lambda *_: os._exit(0))
    events, sys.stdin, sys.argv = sys.stdin.buffer, io.StringIO(), [""]
    script, failed = load(path), set()
    patterns = getattr(script, "UFTRACE_FUNCS", None)

    @functools.lru_cache(maxsize=1 << 20)
    def is_wanted(name):
        return not patterns or any(matches(pattern, name, syntax) for pattern in patterns)

    def call(kind, *context):
        """A callback that fails is told of once, and goes on being called."""
        try:
            getattr(script, "uftrace_" + kind, lambda *_: None)(*context)
        except Exception as error:  # noqa: BLE001 - the script may raise anything
            if kind not in failed:
                traceback.print_exception(type(error), error, error.__traceback__.tb_next)
            failed.add(kind)

    for line in events:
        kind, context = json.loads(line)
        if kind == "begin" or is_wanted(context["name"]):
            call(kind, {key: tuple(value) if isinstance(value, list) else value for key, value in context.items()})
    call("end")
    return bool(failed)


sys.exit(main(*sys.argv[1:]))
