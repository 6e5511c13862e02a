"""All that is known of what earlier releases stored. No other code asks how old a thing is."""
