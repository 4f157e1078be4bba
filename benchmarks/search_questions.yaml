# Paraphrased questions on the gsj reference corpus, model-labelled, and written before search was tuned.
# Each is asked at its case's last timestep, and lists every fact (FACT-CASE-PAGE-N) or page that answers it.
# The held-out cases are reported apart: do not tune on them.
case_0001:
  held_out: false
  questions:
    - ask: Who received the licence numbered SN-0100031?
      facts: ["0003-1"]
    - ask: Where did someone add a second signature to bill SN-0100052?
      facts: ["0005-2"]
    - ask: Where did box SN-0100092 spend the night?
      facts: ["0009-2"]
    - ask: What is witness statement SN-0100121 about?
      facts: ["0012-1"]
    - ask: At which site was the closed letter SN-0100161 booked in?
      facts: ["0016-1"]
    - ask: Which item did Bergmann's books charge to the claim?
      facts: ["0001-2"]
    - ask: What numbers appear in the bookkeeping of Drews for the insurance matter?
      facts: ["0001-1", "0005-1"]
    - ask: Which bill got a second signature in the room where records are kept?
      facts: ["0005-2"]
    - ask: What is the number of the bill co-signed where lorries are loaded?
      facts: ["0006-1"]
    - ask: Which box spent the night at Altona's loading dock?
      facts: ["0006-2", "0007-2"]
    - ask: What was written on the closed letter registered in Görlitz?
      facts: ["0008-1", "0016-1"]
    - ask: Which licence was granted to Drews?
      facts: ["0008-2"]
    - ask: Which box stayed until morning in the basement in Erfurt?
      facts: ["0009-2"]
    - ask: What was booked in Cobalt's accounts for the claim?
      facts: ["0009-1", "0014-1"]
    - ask: Which container was kept for a night among the records in Görlitz?
      facts: ["0011-1"]
    - ask: Which unopened letters were entered in the register at Altona?
      facts: ["0013-1", "0015-1"]
    - ask: Which authorisations does Amber hold, going by the court file?
      facts: ["0003-1", "0010-1", "0017-1"]
    - ask: What licence did Bergmann obtain?
      facts: ["0018-1"]
    - ask: Which box was stored for the night at the dock in Erfurt?
      facts: ["0018-2"]
    - ask: What value did Brandmeyer put on the closed account books?
      pages: [2]
    - ask: How much collateral did Immelmann leave with Bergmann?
      pages: [7]
    - ask: How long was Amber's valuation of the account books for Bergmann meant to last?
      pages: [7, 12, 18]
    - ask: How often did Brandmeyer and Cobalt write to each other?
      pages: [11, 13]
    - ask: How often was Drews chased before it passed the file on to Amber?
      pages: [11, 17]
    - ask: How quickly did Bergmann confirm that it got Falkenrath's memo?
      pages: [10, 11]
case_0002:
  held_out: false
  questions:
    - ask: Whose books contain item SN-0200031?
      facts: ["0003-1"]
    - ask: sn-0200071 where was it recorded
      facts: ["0007-1"]
    - ask: In which room did they leave container 0200131 until morning?
      facts: ["0013-1"]
    - ask: Which firm holds authorisation SN-0200191?
      facts: ["0019-1"]
    - ask: Tell me what is known about the bill SN0200221.
      facts: ["0022-1"]
    - ask: Which posting do Hanse's books have for the rental?
      facts: ["0003-1"]
    - ask: Which bills received a second signature at customs?
      facts: ["0004-1", "0005-2", "0007-2"]
    - ask: Which box did the harbour master keep for a night in Altona?
      facts: ["0005-1"]
    - ask: What item is in the accounts of Greif for the tenancy?
      facts: ["0006-1"]
    - ask: Which containers stayed a night with customs in Altona?
      facts: ["0006-2", "0010-1"]
    - ask: Which closed letters were registered in Duisburg?
      facts: ["0007-1", "0011-1"]
    - ask: Which witness statement about the refrigerators was lodged?
      facts: ["0012-1"]
    - ask: What marking had the unopened letter that Görlitz booked in?
      facts: ["0014-1"]
    - ask: Which licence was given to Amber?
      facts: ["0015-1"]
    - ask: Which box was left until morning in Duisburg's file room?
      facts: ["0016-1"]
    - ask: What testimony form was submitted about the closed account books?
      facts: ["0018-1"]
    - ask: Which box spent a night in the basement at Görlitz?
      facts: ["0020-1"]
    - ask: What authorisations were granted to Hanse?
      facts: ["0019-1", "0021-1"]
    - ask: Which bill was co-signed down in the basement?
      facts: ["0013-2", "0022-1"]
    - ask: What did Grunewald think the refrigerators were worth?
      pages: [2, 13, 15]
    - ask: What sum did Hofstetter pledge to Hanse?
      pages: [7, 8]
    - ask: How many boxes reached Görlitz according to the waybill that Neuhaus signed?
      pages: [2, 9, 16]
    - ask: Whom did Greif hire to value the refrigerators?
      pages: [2]
    - ask: When did the janitor in Altona say that nobody had gone into the basement?
      pages: [7]
    - ask: On which weekday did Hofstetter and Immelmann quarrel over a bill in Altona?
      pages: [2]
case_0003:
  held_out: true
  questions:
    - ask: In which company's accounts does SN-0300011 turn up?
      facts: ["0001-1"]
    - ask: What does the testimony lodged as SN-0300031 deal with?
      facts: ["0003-1"]
    - ask: Where was shipping box SN-0300051 parked till the next day?
      facts: ["0005-1"]
    - ask: To whom was approval SN-0300071 granted?
      facts: ["0007-1"]
    - ask: In what place did bill SN-0300122 get its second signature?
      facts: ["0012-2"]
    - ask: Which location registered the unopened mail SN-0300151?
      facts: ["0015-1"]
    - ask: What posting does Elbe's bookkeeping hold for the rent of the storehouse?
      facts: ["0001-1"]
    - ask: Which payment demands were endorsed at the harbour master's?
      facts: ["0002-1", "0012-2"]
    - ask: Which sworn statements about the copper parts went on file?
      facts: ["0003-1", "0012-1", "0014-1"]
    - ask: What cargo box remained with Altona's port captain till the next day?
      facts: ["0003-2"]
    - ask: Under what number did Hanse book the rental in its accounts?
      facts: ["0004-1"]
    - ask: Identify the unopened mail that Altona noted as received.
      facts: ["0004-2"]
    - ask: Which wooden case sat all night in the clerk's waiting room in Bremerhaven?
      facts: ["0005-1"]
    - ask: What are the labels of the closed letters that Charlottenburg recorded?
      facts: ["0006-1", "0006-2"]
    - ask: Give the number of the approval that Greif was awarded.
      facts: ["0007-1"]
    - ask: Which bill was signed a second time on the premises of customs?
      facts: ["0008-1"]
    - ask: List the bookings in Greif's account book for the tenancy.
      facts: ["0005-2", "0009-1", "0010-1"]
    - ask: What bills were endorsed in the basement where old files are stored?
      facts: ["0010-2", "0015-2"]
    - ask: Which box was kept till morning on Bremerhaven's loading ramp?
      facts: ["0011-1"]
    - ask: Which pieces of unopened post did Bremerhaven register?
      facts: ["0013-1", "0015-1"]
    - ask: What price did Achterberg reckon for the turbine casings?
      pages: [11]
    - ask: How large a guarantee did Eichinger pay to Greif?
      pages: [2, 15]
    - ask: How many weeks was Hanse given by Falke to value the copper parts?
      pages: [7]
    - ask: How much mail went back and forth between Morgenstern and Elbe?
      pages: [8, 11]
    - ask: Where did Morgenstern find that the insulators had been taken, when checking Charlottenburg?
      pages: [4, 11]
    - ask: After how many nudges did Elbe hand the papers to Hanse?
      pages: [9, 11]
    - ask: Who told Falke to delay settling until the copper parts were counted again?
      pages: [5, 11]
case_0004:
  held_out: true
  questions:
    - ask: where was sn-0400021 signed off
      facts: ["0002-1"]
    - ask: What happened to the box with the number 0400072?
      facts: ["0007-2"]
    - ask: Which goods is the sworn record SN-0400101 concerned with?
      facts: ["0010-1"]
    - ask: Who booked SN0400141, and against what?
      facts: ["0014-1"]
    - ask: Name the holder of licence SN-0400172.
      facts: ["0017-2"]
    - ask: I need the room in which the payment demand SN-0400201 was endorsed.
      facts: ["0020-1"]
    - ask: What box waited a night in the clerk's anteroom in Bremerhaven?
      facts: ["0001-1"]
    - ask: Which bills had a co-signature added in the basement?
      facts: ["0002-1", "0020-1"]
    - ask: Number of the sworn testimony lodged about the closed account books?
      facts: ["0003-1"]
    - ask: What does Hanse's bookkeeping list under the insurance case?
      facts: ["0003-2"]
    - ask: Which closed letter was noted down in Friedrichshafen?
      facts: ["0004-1"]
    - ask: Which witness form deals with the bundles of cloth?
      facts: ["0005-1"]
    - ask: What postings has Elbe in its books for the claim?
      facts: ["0005-2", "0011-1", "0014-1"]
    - ask: Under which licence does Hanse operate?
      facts: ["0006-1"]
    - ask: Which payment request was endorsed at customs?
      facts: ["0007-1"]
    - ask: Which cargo box lay in Bremerhaven's basement until the next morning?
      facts: ["0007-2"]
    - ask: What testimony was lodged about the freezers?
      facts: ["0008-1", "0010-1"]
    - ask: Which unopened letters reached the Charlottenburg register?
      facts: ["0009-1", "0015-1"]
    - ask: Which bill was co-signed in the file room?
      facts: ["0010-2"]
    - ask: Which approvals went to Greif?
      facts: ["0012-1", "0017-2"]
    - ask: What bills were signed off on the loading ramp?
      facts: ["0016-1", "0018-1"]
    - ask: What authorisation was Elbe granted?
      facts: ["0018-2"]
    - ask: Find Greif's booking for the insurance case.
      facts: ["0019-1"]
    - ask: How highly did Jachmann value the cloth?
      pages: [7, 14]
    - ask: What amount did Hofstetter put up as collateral with Elbe?
      pages: [7]
    - ask: How many boxes arrived in Bremerhaven by the shipping documents that Neuhaus signed?
      pages: [8, 11]
    - ask: Where does Falkenrath's note without a date say the cloth was?
      pages: [11]
    - ask: How soon did Elbe say it had received the memo from Dahlmann?
      pages: [2]
    - ask: In which month did nobody set foot in Bremerhaven's customs room, by the janitor's account?
      pages: [2, 12]
    - ask: How long should Amber need for the valuation of the account books that Hanse ordered?
      pages: [5, 11]
