"""Render a shop's catalogue as static pages."""
import pathlib
import random

import jinja2

TEMPLATES = {
    "base": "<html><title>{{ title }}</title><body>{% block body %}{% endblock %}</body></html>",
    "shelf": """{% extends "base" %}{% block body %}
{% for maker, products in stock | groupby("maker") %}<h2>{{ maker | title }}</h2><ul>
{% for product in products | sort(attribute="price") %}
<li class="{{ loop.cycle('odd', 'even') }}">{{ product.name | truncate(24) }}: {{ "%.2f" | format(product.price) }}</li>
{% endfor %}</ul>{% endfor %}{% endblock %}""",
}


def stock_of(shelf):
    rng = random.Random(shelf)
    makers = ["acme & sons", "borealis", "cobalt works", "dune"]
    return [
        {"name": f"Part <{rng.randrange(10**9)}> for shelf {shelf}", "maker": rng.choice(makers), "price": rng.uniform(1, 400)}
        for _ in range(2500)
    ]


def main():
    templates = jinja2.Environment(loader=jinja2.DictLoader(TEMPLATES), autoescape=True)
    site = pathlib.Path("site")
    site.mkdir(exist_ok=True)
    written = 0
    for shelf in range(24):
        page = templates.get_template("shelf").render(title=f"Shelf {shelf}", stock=stock_of(shelf))
        written += (site / f"shelf{shelf}.html").write_text(page)
    print(f"wrote {written:,} characters")


if __name__ == "__main__":
    main()
