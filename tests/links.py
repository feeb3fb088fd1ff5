"""Fail if a page of the built site links to a file that is not there. `make docs` runs this."""

import re
import sys
from pathlib import Path
from urllib.parse import unquote

site = Path(sys.argv[1])
links = [
    (page, link)
    for page in site.rglob("*.html")
    for link in re.findall(r'(?:href|src)="([^":#?]+)(?:[#?][^"]*)?"', page.read_text())
]
broken = [
    f"{page}: {link}"
    for page, link in links
    if not ((site if link[0] == "/" else page.parent) / unquote(link).lstrip("/")).exists()
]
print(*broken, f"{len(links)} links, {len(broken)} broken", sep="\n")
sys.exit(bool(broken) or not links)
