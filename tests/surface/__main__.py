"""Write docs/absent.md."""

from tests.surface import page

page.PATH.write_text(page.render())
