"""The formats that training reads. `trocar init` turns every other layout into a manifest."""
