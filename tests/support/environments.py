"""Makes Python environments that hold only some packages."""

import sys
import sysconfig
import venv
from pathlib import Path

import numpy

OUR_PACKAGES = Path(numpy.__file__).parent.parent


def bare_environment(folder, *lines):
    """The interpreter of a new environment. Each line goes into a .pth file: a folder to search, or an import."""
    venv.create(folder, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
    Path(paths["purelib"], "borrowed.pth").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(Path(paths["scripts"], "python"))


def only_packages(folder, *names):
    """A folder of links to these packages of the tests' own environment, with the libraries that they bundle."""
    folder.mkdir()
    for name in names:
        for package in OUR_PACKAGES.glob(f"{name}*"):
            (folder / package.name).symlink_to(package)
    return folder
