"""A stand-in that eagerflow put here. Importing it makes `torch` and `torchvision` mean eagerflow."""

if __name__ in ("torch", "torchvision"):
    try:
        from eagerflow.compat._imports import take_the_place_of
    except ModuleNotFoundError as error:
        if error.name != "eagerflow":
            raise
        raise ModuleNotFoundError(
            f"this {__name__} is a stand-in for eagerflow, which is no longer installed; install eagerflow "
            "again, or run `pip uninstall torch torchvision`",
            name=__name__,
        ) from None
    take_the_place_of(__name__)
