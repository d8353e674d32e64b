"""Pairs of bars as SVG."""

_COLOURS = ("#1f6feb", "#9aa4af")
_PANEL_WIDTH, _BARS_HEIGHT, _BAR_WIDTH, _BASELINE = 230, 170, 30, 240


def paired_bars(panels, names, unit):
    """`panels` maps a title to {label: (one figure, the other)}. All share one scale."""
    highest = max(figure for columns in panels.values() for pair in columns.values() for figure in pair)
    width = _PANEL_WIDTH * len(panels)
    shapes = [f'<rect width="{width}" height="270" fill="white"/>']
    for number, (name, colour) in enumerate(zip(names, _COLOURS)):
        shapes.append(f'<rect x="{15 + 140 * number}" y="10" width="12" height="12" fill="{colour}"/>')
        shapes.append(_text(32 + 140 * number, 21, f"{name}, {unit}", 'text-anchor="start"'))
    for number, (title, columns) in enumerate(panels.items()):
        left = number * _PANEL_WIDTH + 15
        shapes.append(_text(left + 100, 48, title, 'font-weight="bold"'))
        for place, (label, pair) in enumerate(columns.items()):
            shapes.append(_text(left + 70 * place + _BAR_WIDTH, _BASELINE + 18, label))
            for side, (figure, colour) in enumerate(zip(pair, _COLOURS)):
                x, height = left + 70 * place + side * _BAR_WIDTH, round(_BARS_HEIGHT * figure / highest)
                shapes.append(f'<path d="M{x} {_BASELINE}v-{height}h{_BAR_WIDTH - 2}v{height}" fill="{colour}"/>')
                shapes.append(_text(x + _BAR_WIDTH // 2 - 1, _BASELINE - height - 4, f"{figure:.1f}"))
    style = 'font-family="sans-serif" font-size="12" text-anchor="middle"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} 270" {style}>', *shapes, "</svg>\n"]
    )


def _text(x, y, words, style=""):
    return f'<text x="{x}" y="{y}" {style}>{words}</text>'
