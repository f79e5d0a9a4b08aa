"""Rows as the objective sees them: columns, their encoding as features, and the matrices that passes multiply."""
