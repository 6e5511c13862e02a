"""What `trocar ui` serves: live pages of a home's sweeps, beside MLflow's own."""
