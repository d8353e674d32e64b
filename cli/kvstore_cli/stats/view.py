"""The order of the report: the answers first, and then the details."""

from kvstore_cli.stats import cluster, models
from kvstore_cli.stats.changes import changes
from kvstore_cli.stats.outlook import outlook
from kvstore_cli.stats.sections import MAX_ROWS, Line, Section, Stats, as_lines


def sections(stats: Stats, with_changes: bool, most_models: int | None = None) -> list[Section]:
    return [
        cluster.summary(stats),
        models.headline(stats, with_before=with_changes),
        [Line("Advice: ", sentence) for sentence in stats["all_advice"]],
        *map(models.breakdown, models.shown_models(stats)[:most_models]),
        outlook(stats),
        models.space(stats),
        changes(stats) if with_changes else [],
        *cluster.details(stats),
    ]


def describe(stats: Stats, with_changes: bool, width: int | None = None) -> str:
    blocks = [as_lines(section, width, MAX_ROWS) for section in sections(stats, with_changes, MAX_ROWS)]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)
