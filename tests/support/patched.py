"""A real daemon with a fault planted in it."""

import sys
import textwrap


def program(role, code):
    """For `Cluster.daemon`. The code runs before the daemon starts."""
    main = f"from kvstore_server.{role}.main import main; main()"
    return [sys.executable, "-c", f"{textwrap.dedent(code)}\n{main}"]


def failing(target, switch):
    """Code that makes `module:Class.method` raise while a file exists."""
    module, _, name = target.partition(":")
    return textwrap.dedent(f"""
        import os, {module}
        def fail(*arguments, real={module}.{name}):
            if os.path.exists({str(switch)!r}):
                raise ZeroDivisionError("planted")
            return real(*arguments)
        {module}.{name} = fail
    """)
