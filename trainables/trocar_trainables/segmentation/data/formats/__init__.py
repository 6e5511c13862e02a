"""One reader for each format of data.

Training reads `manifest`, `cadis` and `synthetic`. Each other module recognises one layout for
`trocar init`, which turns it into a manifest. `shared.reading` defines their interface.
"""
