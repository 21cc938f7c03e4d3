"""Results as a pandas frame."""

import pandas as pd

from vipc.outputs.table import cell


class ResultFrame(pd.DataFrame):
    """A notebook shows it with three significant digits, where pandas would round 1.39e-05 to 0.000014."""

    @property
    def _constructor(self) -> type["ResultFrame"]:
        return ResultFrame

    def _repr_html_(self) -> str:
        filled = pd.DataFrame(self).loc[:, (self.notna() & (self != "")).any().to_numpy() | self.empty]
        return filled.to_html(
            float_format=cell,
            na_rep="",
            max_rows=60,
            classes="tex2jax_ignore mathjax_ignore",
            show_dimensions="truncate",
        )
