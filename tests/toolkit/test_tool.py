import pytest

from toolcrib import Tool, action


def test_an_action_cannot_replace_one_of_the_base_classs_methods():
    class Forms(Tool):
        name = "forms"

        @action("read")
        def validate(self):
            return "valid"

    with pytest.raises(TypeError, match="'validate_'"):
        Forms().definition()
