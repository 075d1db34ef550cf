"""A build backend for the tests' projects. It needs no index, and is as untidy as setuptools.

It copies what `[tool.toy]` names into `build/lib`, and packs all that lies there.
"""

import shutil
import subprocess
import tomllib
import zipfile
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    table = tomllib.loads(Path("pyproject.toml").read_text())
    name, toy = table["project"]["name"], table["tool"]["toy"]
    source, version = Path(toy.get("source", name)), "1.0"
    if toy.get("describe"):
        described = subprocess.check_output(["git", "describe", "--tags", "--dirty"], text=True)
        version = described.strip().replace("-", "+", 1).replace("-", ".")
    (source / "_version.py").write_text(f"VERSION = {version!r}\n")
    (source.parent / f"{name}.egg-info").mkdir(exist_ok=True)
    shutil.copytree(source, Path("build/lib", name), dirs_exist_ok=True)
    info = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {n.format(here=Path.cwd().as_uri())}" for n in toy.get("needs", [])]
    files = filter(Path.is_file, Path("build/lib").rglob("*"))
    contents = {str(path.relative_to("build/lib")): path.read_bytes() for path in files}
    contents[f"{name}/seen.py"] = f"SEEN = {eval(toy.get('look', 'None'))!r}\n"
    contents[f"{info}/METADATA"] = "\n".join(lines) + "\n"
    contents[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    contents[f"{info}/RECORD"] = "".join(f"{n},,\n" for n in [*contents, f"{info}/RECORD"])
    with zipfile.ZipFile(Path(wheel_directory, f"{name}-{version}-py3-none-any.whl"), "w") as wheel:
        for member, content in contents.items():
            wheel.writestr(member, content)
    return Path(wheel.filename).name


build_editable = build_wheel
