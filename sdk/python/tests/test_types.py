"""Keeps the records in step with the OpenAPI document."""

import dataclasses
import json
import pathlib
import unittest

import postern

SCHEMAS = json.loads((pathlib.Path(__file__).parents[3] / "docs/openapi.json").read_text())["components"]["schemas"]


class Records(unittest.TestCase):
    def test_each_field_is_in_the_api(self):
        for record in (postern.SandboxInfo, postern.Rule, postern.Event, postern.BlockedHost, postern.Question):
            schema = SCHEMAS[record.__name__.removesuffix("Info")]
            for f in dataclasses.fields(record):
                with self.subTest(record=record.__name__, field=f.name):
                    self.assertIn(f.name, schema["properties"])
                    if f.default is dataclasses.MISSING and f.default_factory is dataclasses.MISSING:
                        self.assertIn(f.name, schema["required"])
