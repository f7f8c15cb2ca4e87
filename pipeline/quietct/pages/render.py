"""Pages that are one file each, open offline, and can fetch nothing."""

from base64 import b64encode
from functools import cache
from hashlib import sha256

import jinja2
from markupsafe import Markup

FLAG_TITLES = {
    "anatomy_removed": "Anatomy in the removed layer",
    "hu_shift": "CT numbers moved",
    "weak_noise_estimate": "Little to judge the noise by",
    "gaps": "Gaps in the scan",
}


def render_page(name: str, *, scripted: bool, **context: object) -> str:
    """Fill templates/NAME.html. Only templates/NAME.js, by its hash, is allowed to run in it."""
    templates = _templates()
    script = templates.get_template(f"{name}.js").render() if scripted else ""
    digest = b64encode(sha256(script.encode()).digest()).decode()
    page = templates.get_template(f"{name}.html")
    return page.render(script=Markup(script), script_digest=digest, titles=FLAG_TITLES, **context)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("quietct.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
