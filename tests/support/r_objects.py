"""R objects with attributes, which rdata's writer cannot build from pandas."""

import numpy as np
from rdata.conversion import convert_python_to_r_data, convert_python_to_r_object
from rdata.parser import RObject
from rdata.unparser import unparse_file


def create_r_object(values, **attributes):
    """A vector. The attribute `class` is spelled `class_`, and an attribute may be an R object."""
    r_object = convert_python_to_r_object(np.asanyarray(values))
    if attributes:
        placeholders = {name.rstrip("_"): 0 for name in attributes}
        r_object.attributes = pair = convert_python_to_r_data(placeholders, file_type="rda").object
        for value in attributes.values():
            pair.value = (
                value if isinstance(value, RObject) else convert_python_to_r_object(value),
                pair.value[1],
            )
            pair = pair.value[1]
        r_object.info.attributes, r_object.info.object = True, "class_" in attributes
    return r_object


def save_r_data_frame(path, columns, row_count):
    """Save R vectors as a tibble, which in an .rda file is named `log`."""
    attributes = {"names": np.array(list(columns)), "row.names": np.arange(1, row_count + 1)}
    template = create_r_object([0], class_=np.array(["tbl_df", "tbl", "data.frame"]), **attributes)
    frame = convert_python_to_r_object([0])
    frame.value, frame.attributes = list(columns.values()), template.attributes
    frame.info.attributes = frame.info.object = True
    file_type = path.suffix[1:]
    content = convert_python_to_r_data({"log": 0}, file_type=file_type)
    if file_type == "rda":
        content.object.value = (frame, content.object.value[1])
    else:
        content.object = frame
    unparse_file(path, content, file_type=file_type)
