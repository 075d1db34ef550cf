"""What can be done to one side before its workload is loaded.

An intervention's kind is its module's name, with - for _. The module has `apply(arguments, roots)`,
where `roots` are the folders of the user's code. Only that side's children import it.
"""
