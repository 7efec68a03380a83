"""Labels as they come: spelled variously, late, corrected, or never."""
