"""All that touches MLflow: the mirror of each sweep, the model registry and the web interface."""
