"""Rendering templates with our Jinja alone, and comparing the results with Python's."""

import json
import subprocess
from datetime import datetime

import jinja2

from local_worker import BUILD
from support.calls import Code

# tests/text/render_templates.c has the same clock.
NOW = datetime.fromtimestamp(1751632496)

CODES = {code.value[0]: code for code in Code}


class Renderer:
    """Keeps one process for many templates."""

    def __enter__(self):
        self.process = subprocess.Popen(
            BUILD / "tests/render-templates", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def render_all(self, template, cases):
        """A status code, and the text or the message, for each mapping of variables."""
        request = json.dumps({"template": template, "variables": cases})
        self.process.stdin.write(request.encode() + b"\n")
        self.process.stdin.flush()
        return [(CODES[code], text) for code, text in json.loads(self.process.stdout.readline())]

    def render(self, template, **variables):
        return self.render_all(template, [variables])[0]

    def compare(self, template, cases, reference):
        """We give `reference(template, variables)`, or fail where it raises. Counts the texts."""
        rendered = 0

        for variables, (code, text) in zip(cases, self.render_all(template, cases), strict=True):
            try:
                expected = reference(template, variables)
            except Exception as error:
                expected = error

            if isinstance(expected, str):
                assert (code, text) == (Code.OK, expected), variables
                rendered += 1
            elif isinstance(expected, RecursionError):
                assert code == Code.RESOURCE_EXHAUSTED, (text, variables)
            else:
                assert code == Code.INVALID_ARGUMENT, (text, expected, variables)
            if type(expected) is jinja2.TemplateError:  # From raise_exception.
                assert str(expected).partition("\0")[0][:200] in text
        return rendered
