"""The code that a trained model needs. Every export holds a copy of these files.

They import each other relatively, and otherwise only torch, timm, NumPy, Pillow and safetensors.
"""
