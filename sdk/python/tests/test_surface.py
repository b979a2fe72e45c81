"""What authors can reach, all of which has to keep working."""

import tomllib
import unittest
from pathlib import Path

import apportion
from apportion import Allocator, Placer, Reclaimer

ROOT = Path(__file__).parent.parent


class Surface(unittest.TestCase):
    def test_the_distribution_has_every_package(self) -> None:
        listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
        found = [".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("apportion/**/__init__.py")]
        self.assertCountEqual(listed, found)

    def test_each_item_has_one_path(self) -> None:
        self.assertEqual([path.name for path in ROOT.glob("apportion/**/[!_]*.py")], [])

    def test_nothing_is_a_tuple_which_a_new_field_would_keep_from_being_unpacked(self) -> None:
        items = [getattr(apportion, name) for name in apportion.__all__]
        self.assertEqual([it for it in items if isinstance(it, type) and issubclass(it, tuple)], [])

    def test_a_policys_own_private_names_cannot_collide_with_the_sdks(self) -> None:
        for kind in [Allocator, Placer, Reclaimer]:
            private = [name for name in dir(kind({}, 0)) if name.startswith("_")]
            self.assertEqual([name for name in private if not name.startswith(("__", "_sdk"))], [])
