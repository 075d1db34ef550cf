"""Charts as inline SVG, drawn here so that they show with scripts blocked.

Horizontal positions are percentages, so a chart fills any width and its text keeps its size.
Shapes carry plain colours as attributes, for servers that block styles as well.
"""
