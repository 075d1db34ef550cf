"""Prints what this interpreter is and where it looks for packages, as one line of JSON."""

import json
import platform
import sys
import sysconfig


def main() -> None:
    setting = sysconfig.get_config_var
    facts = {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "banner": sys.version,
        "implementation": platform.python_implementation(),
        "compiler": platform.python_compiler().strip(),
        "configured": setting("CONFIG_ARGS") or "",
        "flags": getattr(sys, "abiflags", ""),
        "library": setting("INSTSONAME") or "",
        "prefix": sys.prefix,
        # virtualenv before version 20 has a name of its own for it.
        "base_prefix": getattr(sys, "real_prefix", sys.base_prefix),
        "path": sys.path,
    }
    print("\n" + json.dumps(facts))


if __name__ == "__main__":
    main()
