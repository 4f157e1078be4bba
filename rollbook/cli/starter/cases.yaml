# In each case, a later page changes the right answer. `answers` is by timestep.
ferry:
  question: Who is the captain of the ferry?
  answers: {2: Marta, 4: Oscar}
  pages:
    - This spring the captain of the ferry is Marta.
    - Fog kept all boats in harbour on Tuesday.
    - The new captain of the ferry is Oscar.
    - Tickets now cost three crowns.
concert:
  question: Where is the summer concert?
  answers: {2: orchard, 3: library}
  pages:
    - This year the summer concert is in the orchard.
    - Heavy rain has flooded every field.
    - The summer concert is now in the library.
lighthouse:
  question: What colour is the lighthouse door?
  answers: {1: green, 3: yellow}
  pages:
    - Since last year the colour of the lighthouse door is green.
    - Two painters came over on Monday.
    - The new colour of the lighthouse door is yellow.
