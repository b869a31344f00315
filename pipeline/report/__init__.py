"""The HTML report and table exports of a run, and the inspection page of a data set."""
