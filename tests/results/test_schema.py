"""The dimensions and attributes of the results' variables."""


def test_every_variable_has_long_name_units_and_both_axes(sintel_run):
    for variable in sintel_run.results.data_vars.values():
        assert variable.dims[:2] == ("estimator", "pair") and {"long_name", "units"} <= variable.attrs.keys()
