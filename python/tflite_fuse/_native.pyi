from os import PathLike

__version__: str

def convert(
    model: PathLike[str], output: PathLike[str] | None, settings: object
) -> tuple[bytes | None, str, str]: ...
def run_command(arguments: list[str]) -> int: ...
