import pytest

from tfdata_doctor.tfdata.event_index import op_type


@pytest.mark.parametrize(
    "name", ["mel/Conv2D:Conv2D", "mel/Conv2D:_MklConv2D", "mel/Conv2D:_MklNativeConv2D"]
)
def test_an_op_has_the_type_that_its_line_was_recorded_with(name):
    assert op_type(name) == "Conv2D"
