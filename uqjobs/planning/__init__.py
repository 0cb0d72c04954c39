"""What runs cost, and how they are grouped into packs and tasks. No torch."""
