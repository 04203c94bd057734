"""The `posterior-icl` command."""

import click

from .commands.audit import audit
from .commands.bench import bench
from .commands.construct import construct
from .commands.exchange import export, score
from .commands.train import train
from .version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """How far is this transformer from Bayes-optimal?"""


main.add_command(audit)
main.add_command(bench)
main.add_command(construct)
main.add_command(export)
main.add_command(score)
main.add_command(train)
