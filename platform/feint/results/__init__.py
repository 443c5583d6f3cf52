"""From the cells of a run to its tables, its report and its MLflow mirror."""
