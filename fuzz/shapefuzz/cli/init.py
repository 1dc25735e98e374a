import click


@click.command(hidden=True)
def init() -> int:
    raise click.UsageError("init is not built yet.")
