"""Where pixels lie, in the patient and in their picture, and the way back."""
