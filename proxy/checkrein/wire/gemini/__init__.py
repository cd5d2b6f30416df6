"""Gemini's `generateContent` API, as Google AI and Vertex AI serve it."""
