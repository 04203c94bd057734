"""The posterior over the directions of a multi-index prior.

Frames are held as [B, p, d, N], with the N particles last so that array operations run along them.
"""
