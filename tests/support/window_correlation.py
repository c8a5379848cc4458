"""Run OpenPIV's window correlation, and read the repairs that flowkit suggests for it."""

from openpiv import pyprocess, tools, windef

import flowkit as fk


def get_repairs(results):
    return fk.check(results)["repair"].sum()


def run_single_pass(image1, image2):
    u, v, _ = pyprocess.extended_search_area_piv(image1, image2, window_size=32, overlap=16)
    x, y = pyprocess.get_rect_coordinates(image1.shape, 32, 16)
    return tools.transform_coordinates(x, y, u, v)


def create_multipass(method):
    def run(image1, image2):
        settings = windef.PIVSettings(windowsizes=(64, 32, 32), overlap=(32, 16, 16), deformation_method=method)
        return windef.simple_multipass(image1, image2, settings)[:4]

    return run
