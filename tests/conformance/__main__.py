"""Run both databases and print the page of what is supported."""

import argparse

from tests.conformance import page
from tests.conformance.compare import WRONG

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--write", action="store_true", help="write docs/supported.md instead")
options = parser.parse_args()

results = {title: [each.check(name) for name in each.NAMES] for title, each in page.DATABASES.items()}
if options.write:
    page.PATH.write_text(page.render(results))
else:
    print(page.render(results))
failures = [each for found in results.values() for each in found if each.detail]
for each in failures:
    print(f"{each.status:6} {each.name}: {each.detail}")
raise SystemExit(any(each.status == WRONG for each in failures))
