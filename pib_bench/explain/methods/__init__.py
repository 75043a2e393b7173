"""The methods of `explain`, each in the module of its name, with helpers whose names begin with that."""
