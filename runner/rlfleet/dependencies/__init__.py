"""Recording what the user's code loads, and telling later whether any of it has changed.

A dependency has a name, KIND:SUBJECT, and a value, which is None for something that is absent:

    module:NAME@FOLDER   a module of the user's, and where it was found   a digest of its syntax
    file:PATH            a file that was read                             a digest
    folder:PATH/PATTERN  the entries of a folder that was listed          a digest of their names
    variable:NAME        an environment variable                          a slow digest
    package:NAME         an installed package, by its import name         its version
"""
