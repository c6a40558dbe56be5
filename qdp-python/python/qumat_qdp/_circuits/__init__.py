"""Users' own circuits: building, importing and exporting them. The core compiles and runs them."""
