"""Users' own circuits: building, importing and exporting them. The core plans and runs them."""
