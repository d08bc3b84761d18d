"""Any project that uses `torch.utils.cpp_extension`."""

from collections.abc import Mapping

from wheelfarm.recipe import Recipe, Target


class Generic(Recipe):
    def environment(self, target: Target) -> Mapping[str, str]:
        # Most projects build their CUDA extension only when they see a GPU or this variable.
        return {"FORCE_CUDA": "1"}
