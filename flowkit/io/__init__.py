"""Read and write flow, images, arrays and text, and decide which files a command may replace."""
