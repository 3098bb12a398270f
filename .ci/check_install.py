"""Use a plain install as a newcomer would. Run it away from the checkout."""

import contextlib
import io
import re
import shlex
import subprocess
from importlib.metadata import files
from pathlib import Path

import econml_lite as el

CHECKOUT = Path(__file__).resolve().parents[1]
assert CHECKOUT / "econml_lite" not in Path(el.__file__).parents, "this is the checkout's copy"
readme = (CHECKOUT / "README.md").read_text("utf-8")

command = re.search(r'econml-lite ".*', readme)[0]
assert "-4.170" in subprocess.check_output(shlex.split(command), text=True)

example, shown = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", readme, re.DOTALL).groups()
with contextlib.redirect_stdout(io.StringIO()) as printed:
    exec(example, {})
assert printed.getvalue().split() == shown.split(), printed.getvalue()

# Stata's and Excel's files need no extra.
card = el.load_data("card")[["lwage", "educ"]]
card.to_stata("card.dta", write_index=False)
card.to_excel("card.xlsx", index=False)
el.table(el.ols("lwage ~ educ", "card.dta"), el.ols("lwage ~ educ", "card.xlsx")).save("table.xlsx")

notices = {"LICENSE", "NOTICE", "GPL-2.0-only.txt", "GPL-3.0-only.txt", "make_wages.py"}
assert notices <= {file.name for file in files("econml-lite")}
print(f"The README's examples run from {Path(el.__file__).parent}")
