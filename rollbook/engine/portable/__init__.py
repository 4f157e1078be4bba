"""Code that also runs in a sandbox or under another Python, from 3.10 on, where Rollbook is not installed.

It imports only its neighbours, by relative imports, and numpy or what its one job needs.
"""
