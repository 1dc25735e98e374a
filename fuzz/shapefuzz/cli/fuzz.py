import click


@click.command(hidden=True)
def fuzz() -> int:
    raise click.UsageError("fuzz is not built yet.")
