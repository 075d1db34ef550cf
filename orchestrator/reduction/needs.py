"""Works out what a reader has to install to run a reproducer as it was measured."""

from collections.abc import Collection

from orchestrator.model.environment import EnvironmentRecord

_INSTALLERS = ("pip", "setuptools", "wheel")  # their hooks load in every interpreter


def pins(record: EnvironmentRecord, modules: Collection[str]) -> list[str]:
    """Returns the exact versions of the public packages that provide these modules."""
    public = set(_providers(record, modules)) - set(private_packages(record, modules))
    return [f"{name}=={record.packages[name]}" for name in sorted(public)]


def private_packages(record: EnvironmentRecord, modules: Collection[str]) -> list[str]:
    """Returns the providers of these modules for which no public index may be asked."""
    return [name for name in _providers(record, modules) if name in record.private]


def _providers(record: EnvironmentRecord, modules: Collection[str]) -> list[str]:
    providing = (name for name, own in record.modules.items() if set(own) & set(modules))
    return [name for name in providing if name in record.packages and name not in _INSTALLERS]
