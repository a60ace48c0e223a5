"""What every backend says of a value that points outside its table."""


def bad_label(label: int, classes: int) -> IndexError:
    return IndexError(
        f"Target {label} is out of bounds: the input has {classes} classes, so a class label must be "
        f"from 0 to {classes - 1}, or equal ignore_index"
    )


def bad_row(index: int, rows: int) -> IndexError:
    return IndexError(
        f"embedding: index {index} is out of range for a table of {rows} rows; indices must be from 0 to "
        f"{rows - 1}, so raise num_embeddings or correct the input"
    )
